# From the top of the checkout:
#   docker build -f provisioning/Dockerfile -t fedscan .
#   docker run -d --init --restart always --user "$(id -u)" -v "$PWD/kit:/kit" -v /data:/data:ro fedscan
# For the server's kit, add: -p 8002:8002
FROM python:3.14-slim
COPY pyproject.toml README.md LICENSE /source/
COPY app /source/app
COPY custom /source/custom
COPY jobs /source/jobs
COPY provisioning /source/provisioning
RUN pip install --no-cache-dir /source && rm -r /source
# The user's id may have no entry in the image, and PyTorch and Matplotlib look for one.
ENV HOME=/tmp USER=fedscan FEDSCAN_HOME=/kit/fedscan
USER 1000
WORKDIR /kit
CMD ["/kit/startup/sub_start.sh", "--once"]
