# One hospital's site. It dials out to the server, so it opens no port.
#
# Put the data file and policy.toml in a folder that user 10001 can read, and these in .env:
#
#   SITE_FOLDER=/srv/fedfit
#   SITE_FILE=stays.csv
#   SITE_SERVER=https://fedfit.example.org
#   SITE_INVITATION=...    # from the operator; needed for the first start only
#   SITE_CA=ca.pem         # in that folder; only if the server's certificate is a private one
#   SITE_NETWORK=host      # for the steward's page: shares this machine's 127.0.0.1 with the site
#
#   docker compose -f docker-compose.site.yml up --detach
#   docker compose -f docker-compose.site.yml exec site fedfit site page    # or: fedfit site studies
name: fedfit-site

services:
  site:
    build: .
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    # The page listens on loopback only, which a published port does not reach.
    network_mode: ${SITE_NETWORK:-bridge}
    command: [fedfit, site, serve]
    environment:
      FEDFIT_SITE_DATA: /data/${SITE_FILE:?the data file's name}
      FEDFIT_SITE_POLICY: /data/policy.toml
      FEDFIT_SITE_STATE: /state
      FEDFIT_SITE_SERVER: ${SITE_SERVER:?the server's address}
      FEDFIT_SITE_INVITATION: ${SITE_INVITATION:-}
      FEDFIT_SITE_CA: ${SITE_CA:+/data/${SITE_CA}}
      FEDFIT_SITE_PORT: "8100"
      HTTPS_PROXY:
      NO_PROXY:
    volumes:
      - ${SITE_FOLDER:?the folder with the data and the policy}:/data:ro
      # The enrolment, the approvals, what has been released, and the audit log: back it up.
      - state:/state
    healthcheck:
      interval: 30s
      timeout: 5s
      start_period: 2m
      test:
        - CMD
        - python
        - -c
        - |
          from http.client import HTTPConnection
          (site := HTTPConnection("127.0.0.1:8100")).request("GET", "/health")
          assert site.getresponse().status == 200

volumes:
  state:
