# An MLP with three wide layers.
name: mlp
hidden: [1024, 512, 256]
