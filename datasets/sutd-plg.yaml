# SUTD-PRCM: one filled polygon.
# Run `tilenas data fetch sutd-plg` first, or add `source:` with your folder or zip.
name: sutd-plg
