"""ST-EEGFormer: a plain transformer on patches of EEG, pre-trained as a masked autoencoder."""
