"""The imputers."""
