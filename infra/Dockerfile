# One image for every job, Spark executor and Ray node. From the repository's root:
#   docker build -f infra/Dockerfile -t codecdetect:0.2.0 .
# With --build-arg EXTRAS=spark it leaves out torch and Ray, which classifying does not need.
FROM python:3.11-slim-bookworm

# wget is for KubeRay's probes. The encoders are for `transcode`; libbcg729 and libavcodec-extra are GPL.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        default-jre-headless espeak-ng ffmpeg libavcodec-extra libbcg729-0 procps sox tini wget \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=train
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir "/source[${EXTRAS}]"

COPY recipes /opt/codecdetect/recipes
COPY infra/submit.py infra/entrypoint.sh /opt/codecdetect/
ENV SPARK_HOME=/usr/local/lib/python3.11/site-packages/pyspark \
    ORT_DISABLE_TELEMETRY=1 \
    RAY_USAGE_STATS_ENABLED=0

# Unless this file exists, a Ray head asks each cloud's metadata address where it is running.
RUN useradd --create-home --uid 1000 codecdetect && echo '{}' > /home/codecdetect/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/codecdetect
ENTRYPOINT ["tini", "--", "/opt/codecdetect/entrypoint.sh"]
CMD ["codecdetect", "--help"]
