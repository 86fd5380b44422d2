# SUTD-PRCM: one polygonal ring.
# Run `tilenas data fetch sutd-plr` first, or add `source:` with your folder or zip.
name: sutd-plr
