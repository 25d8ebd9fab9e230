"""What Cliffguard knows of each language that candidates are written in. There is one file a language."""
