# The example web app, its traffic generator, a webhook and the simulated gateway.
# The build context is the repository root.
FROM python:3.15.1-slim

WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir ".[redis]" flask==3.1.3 gunicorn==27.0.1
COPY examples/web_app.py examples/web_app_traffic.py examples/web_app_webhook.py ./

RUN useradd --create-home app
USER app
