"""Tests of tables of counts: independence, and two proportions."""
