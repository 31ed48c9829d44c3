"""The Bayes factors that a study can expect, before any data are collected."""
