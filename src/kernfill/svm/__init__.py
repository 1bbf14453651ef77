"""Support vector machines that train on rows with missing values."""
