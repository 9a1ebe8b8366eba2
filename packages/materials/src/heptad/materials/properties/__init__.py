"""What follows from any ASE calculator: relaxed structures, dynamics, phonons, elasticity and stability."""
