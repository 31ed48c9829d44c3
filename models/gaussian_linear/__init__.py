"""The normal linear model given its scales, which the linear families are built on."""
