"""SUTD-PRCM (Zhang et al., arXiv:2203.00002), and the code in common with its simulated counterparts."""
