"""From the command line to typed settings. Only this package and `train` import Hydra."""

from deepspeech_app.training.launch.spinning import limit_spinning

limit_spinning()  # settings are parsed before torch loads
