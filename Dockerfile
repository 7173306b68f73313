# docker build --build-arg EXTRA=tpu -t jaxrobust .    (or EXTRA=cuda)
FROM python:3.13-slim
ARG EXTRA=tpu
COPY . /src
RUN pip install --no-cache-dir "/src[${EXTRA}]" && rm -rf /src
ENTRYPOINT ["jaxrobust"]
