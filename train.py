"""Train a speech recogniser. `python train.py --help` explains every setting."""

import sys

from deepspeech_app.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
