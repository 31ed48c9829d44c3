"""The one reader of users' columns and labelled settings, and the designs built from them."""
