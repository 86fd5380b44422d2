# MNIST at 16x16 in black and white. The first use downloads it.
name: mnist16
