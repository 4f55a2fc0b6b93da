FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/vacate \
    && /opt/vacate/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM build AS build-demo
RUN /opt/vacate/bin/pip install --no-cache-dir --constraint constraints.txt '.[sandbox]'

FROM python:3.11-slim AS base
# The cache folder is made here so that a volume mounted on it belongs to the user.
RUN useradd --uid 10001 --create-home vacate \
    && install --directory --owner vacate --group vacate /home/vacate/.cache
USER 10001
WORKDIR /home/vacate
ENV PATH=/opt/vacate/bin:$PATH PYTHONUNBUFFERED=1
ENTRYPOINT ["vacate"]

FROM base AS demo
COPY --from=build-demo /opt/vacate /opt/vacate
CMD ["demo"]

FROM base AS service
COPY --from=build /opt/vacate /opt/vacate
CMD ["run"]
