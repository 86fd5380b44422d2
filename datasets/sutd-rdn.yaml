# SUTD-PRCM: every pixel a fair coin.
# Run `tilenas data fetch sutd-rdn` first, or add `source:` with your folder or zip.
name: sutd-rdn
