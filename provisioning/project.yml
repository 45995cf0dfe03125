# The participants of a federation. Copy this file, and give the server its real host name.
api_version: 3
name: fedasr
participants:
  # Sites connect to this name and port. A site accepts no inbound connection.
  - {name: server.example.org, type: server, org: coordinator, fed_learn_port: 8002}

  # Training sites: three or more.
  - {name: site-1, type: client, org: agency_1}
  - {name: site-2, type: client, org: agency_2}
  - {name: site-3, type: client, org: agency_3}
  - {name: site-4, type: client, org: agency_4}
  - {name: site-5, type: client, org: agency_5}
  # With `enroll`, a participant generates its own key and sends only a signing request: see `fedasr enroll`.
  # - {name: site-6, type: client, org: agency_6, enroll: true}
  # Scores every model and trains none.
  - {name: dummy, type: client, org: coordinator, role: dummy}
  # Optional: holds copies of all corpora by agreement, and trains the pooled baseline.
  - {name: pooled, type: client, org: coordinator, role: pooled}

  # NVFlare's roles: org_admin is a sysadmin, lead an engineer, member an auditor.
  - {name: sysadmin@example.org, type: admin, org: coordinator, role: org_admin}
  - {name: engineer@example.org, type: admin, org: coordinator, role: lead}
  - {name: auditor@example.org, type: admin, org: coordinator, role: member}
