"""TFM-Tokenizer: one EEG channel as integers, two a second, from a learnt vocabulary of time-frequency motifs."""
