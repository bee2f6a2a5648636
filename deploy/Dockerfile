# Build from the checkout's root: docker build -f deploy/Dockerfile -t sayso .
FROM python:3.14-slim
COPY pyproject.toml README.md LICENSE requirements/dev.txt /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/dev.txt '/source[postgres,oidc,slack,temporal]' \
    && rm -r /source \
    && useradd --system --uid 10001 sayso \
    && install -d -o sayso -m 700 /data
USER 10001
ENV SAYSO_DATA=/data SAYSO_LOG_FORMAT=json
VOLUME /data
EXPOSE 3001
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:3001/api/v1/health')"]
ENTRYPOINT ["sayso"]
CMD ["serve", "--host", "0.0.0.0"]
