"""The mathematics of OXtal. A call holds one cluster's atoms, and several draws of its coordinates in Å."""
