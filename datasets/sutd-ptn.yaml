# SUTD-PRCM: many small shapes.
# Run `tilenas data fetch sutd-ptn` first, or add `source:` with your folder or zip.
name: sutd-ptn
