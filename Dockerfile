# One image for the server and the sites.
FROM python:3.15-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/fedfit \
    && pip --python /opt/fedfit/bin/python install --no-cache-dir --only-binary :all: \
        -c constraints.txt ".[postgres]"
# What fedfit never loads: the libraries' tests and headers, Arrow's RPC, and Jupyter's extensions.
RUN cd /opt/fedfit/lib/python3.15/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && rm -rf pyarrow/include pyarrow/*flight* plotly/labextension /opt/fedfit/share

FROM python:3.15-slim
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /state fedfit \
    && install --directory --owner fedfit --group fedfit --mode 700 /state
COPY --from=build /opt/fedfit /opt/fedfit
ENV PATH=/opt/fedfit/bin:$PATH \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /state
CMD ["fedfit", "--help"]
