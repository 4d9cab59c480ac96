"""train.py for torchrun, with its steps logged to `seen`, and slow while the file `slow` exists."""

import os
import sys
import time

from deepspeech_app.cli.main import main
from tests.support import faults
from tests.support.loopback import stay_on_loopback

if __name__ == "__main__":
    stay_on_loopback()
    faults.log_utterances("seen")
    faults.before(faults.STEP, lambda *_: time.sleep(0.5 * os.path.exists("slow")))
    main(sys.argv[1:])
