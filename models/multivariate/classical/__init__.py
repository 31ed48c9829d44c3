"""Sample moments, the MLE, and joint distributions with named columns."""
