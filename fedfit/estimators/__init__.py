"""scikit-learn estimators for data in this process."""
