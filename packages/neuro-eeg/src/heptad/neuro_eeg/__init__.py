"""EEG: one reader for recordings, decoders as scikit-learn estimators, and a benchmark that compares them."""
