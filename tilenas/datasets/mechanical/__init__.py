"""The mechanical metamaterials M1 and M2 (van Mastrigt et al., arXiv:2202.03049), labelled exactly."""
