"""Small tools that know nothing of imputation."""
