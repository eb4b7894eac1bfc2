# SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR Linux-OpenIB
---
name: rust_ib
protocol: genetlink-legacy
version: 1
doc: The connections of the RDS transport. netlink.rst explains each attribute.

definitions:
  - name: state
    type: enum
    entries: [down, connecting, up, closing]
  - name: feature
    type: flags
    entries: [packed, paged, credits, failover, mlx4-exp]

attribute-sets:
  - name: conn
    attributes:
      - name: id
        type: uint
      - name: local
        type: binary
        display-hint: ipv4-or-v6
      - name: remote
        type: binary
        display-hint: ipv4-or-v6
      - name: ifindex
        type: uint
      - name: tos
        type: uint
      - name: state
        type: uint
        enum: state
      - name: age
        type: uint
      - name: path
        type: nest
        nested-attributes: path
      - name: spare
        type: nest
        nested-attributes: path
      - name: slot
        type: uint
      - name: version
        type: string
      - name: features
        type: uint
        enum: feature
      - name: tx-messages
        type: uint
      - name: tx-bytes
        type: uint
      - name: rx-messages
        type: uint
      - name: rx-bytes
        type: uint
      - name: rdma-write-bytes
        type: uint
      - name: rdma-read-bytes
        type: uint
      - name: resends
        type: uint
      - name: resets
        type: uint
      - name: recent-reset
        type: nest
        nested-attributes: event
        multi-attr: true
      - name: failures
        type: uint
      - name: last-failure
        type: nest
        nested-attributes: event
      - name: reset-pending
        type: flag
      - name: parked
        type: flag
      - name: force
        type: flag
  - name: path
    attributes:
      - name: device
        type: string
      - name: port
        type: uint
      - name: local-gid
        type: binary
        display-hint: ipv6
      - name: remote-gid
        type: binary
        display-hint: ipv6
      - name: pkey
        type: uint
      - name: sl
        type: uint
      - name: qpn
        type: uint
      - name: away
        type: flag
      - name: answer-age
        type: uint
  - name: event
    attributes:
      - name: time
        type: uint
      - name: cause
        type: string
      - name: outage
        type: uint

operations:
  list:
    - name: conn-get
      doc: List the connections, oldest first.
      attribute-set: conn
      dump:
        reply:
          attributes:
            - id
            - local
            - remote
            - ifindex
            - tos
            - state
            - age
            - path
            - spare
            - slot
            - version
            - features
            - tx-messages
            - tx-bytes
            - rx-messages
            - rx-bytes
            - rdma-write-bytes
            - rdma-read-bytes
            - resends
            - resets
            - recent-reset
            - failures
            - last-failure
            - reset-pending
            - parked
    - name: conn-reset
      doc: Reset a connection once that fails no operation, or with force at once.
      attribute-set: conn
      flags: [admin-perm]
      do:
        request:
          attributes: [id, force]
    - name: conn-probe
      doc: Send a probe on a connection's spare path.
      attribute-set: conn
      flags: [admin-perm]
      do:
        request:
          attributes: [id]
