# From the root of a clone: docker build -f deploy/Dockerfile -t my-registry/deepspeech-app .
FROM python:3.11-slim
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[pretrained,s3]' \
    && useradd --create-home --uid 1000 trainer
USER 1000
WORKDIR /home/trainer
# No shell stands in between, so SIGTERM reaches the trainer.
ENTRYPOINT ["deepspeech-app"]
