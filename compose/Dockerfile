FROM python:3.11-slim
COPY . /source
RUN pip install --no-cache-dir -c /source/constraints.txt /source && rm -r /source \
    && useradd --system --uid 10001 allot
USER 10001
ENTRYPOINT ["allot"]
CMD ["serve"]
