"""A problem as its user writes it: expressions, domain, equations and conditions."""
