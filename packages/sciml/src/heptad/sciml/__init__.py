"""Scientific machine learning. The public names are those of the methods: `frozen_pinn` and `kano`."""
