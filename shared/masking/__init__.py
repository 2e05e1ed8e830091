"""Secure aggregation by double masking (Bonawitz et al. 2017): the parts that both ends use."""
