"""From the files of a study to stretches of EEG and sound."""
