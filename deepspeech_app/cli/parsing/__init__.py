"""From the command line to typed settings. Only this package and `train` import Hydra."""
