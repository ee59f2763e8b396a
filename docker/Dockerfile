# From the top of the repository: docker build -f docker/Dockerfile -t sojourn .
ARG BASE=python:3.12-slim
FROM ${BASE}

# Add "airflow" to build the image that runs the DAGs.
ARG EXTRAS=postgres
ENV PATH=/opt/sojourn/bin:$PATH SOJOURN_CACHE=/var/cache/sojourn

COPY pyproject.toml requirements.lock README.md LICENSE /source/
COPY src /source/src
RUN python3 -m venv /opt/sojourn \
    && pip install --no-cache-dir --constraint /source/requirements.lock "/source[${EXTRAS}]" \
    && useradd --create-home --uid 10001 sojourn \
    && install -d -o sojourn "$SOJOURN_CACHE" /data
USER 10001
WORKDIR /data

# Kernels are compiled for the building processor. On another kind, the first run compiles them again.
COPY docker/warm.py /source/
RUN python /source/warm.py

ENTRYPOINT ["sojourn"]
CMD ["--help"]
