"""Speech recognition and basecalling. Each task gives its data and its scorer."""

from deepspeech_app.tasks.basecall import Basecalling
from deepspeech_app.tasks.speech import SpeechRecognition
from deepspeech_app.tasks.task import Task

TASKS: dict[str, Task] = {"speech": SpeechRecognition(), "basecall": Basecalling()}  # by data.task
