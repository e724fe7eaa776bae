# A worker for Beam's portable runners. For Dask, run it with --entrypoint dask. Not yet built or run.
# The driver must have the same versions of Python and Beam.
FROM apache/beam_python3.14_sdk:2.79.0
COPY pyproject.toml README.md LICENSE /src/
COPY app /src/app
COPY curation /src/curation
COPY pipelines /src/pipelines
COPY runners /src/runners
COPY schemas /src/schemas
RUN pip install --no-cache-dir "/src[s3,gs,transformers]" "apache-beam==2.79.0"
# So that workers do not each download the default model.
RUN cd /tmp && pairsift demo && rm -r pairsift-demo
