"""Analysis of variance: Bayes factors for factorial and repeated-measures designs."""
