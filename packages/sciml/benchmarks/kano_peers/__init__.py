"""The rivals of KANO, and the tables that compare them."""
