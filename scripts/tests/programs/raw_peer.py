# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: raw_peer.py LOCAL REMOTE. An RDMA endpoint on RDS's port that sends what it is told to.

Each line of input is a method of `Peer` and its argument in hex. Each line of output is a result.
"""

import socket
import sys

import pyverbs.cm_enums as cm
import pyverbs.enums as verbs
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel, ConnParam
from pyverbs.qp import QPCap, QPInitAttr

PORT = "18634"
RECEIVES = 32
FRAME_SIZE = 8192
HEADER_SIZE = 48


class Peer:
    def __init__(self, local, remote):
        self.local, self.remote = local, remote
        self.channel = self.id = None
        self.posted = []
        self.last_immediate = 0

    def _wait(self, *kinds):
        while True:
            event = CMEvent(self.channel)
            kind, name, data = event.event_type, event.event_str(), event.private_data
            event.ack_cm_event()
            if not kinds or kind in kinds:
                return f"{name.removeprefix('RDMA_CM_EVENT_')} {bytes(data or b'').hex()}"

    def _make_queues(self):
        sizes = QPCap(max_send_wr=8, max_recv_wr=RECEIVES)
        self.id.create_qp(QPInitAttr(qp_type=verbs.IBV_QPT_RC, cap=sizes, sq_sig_all=1))
        self.outgoing = self.id.reg_msgs(2 * FRAME_SIZE)
        self.posted = [self.id.reg_msgs(FRAME_SIZE) for _ in range(RECEIVES)]
        for buffer in self.posted:
            self.id.post_recv(buffer)

    @staticmethod
    def _parameters(data):
        parameters = ConnParam(retry=7, rnr_retry=7, data_len=len(data))
        if data:
            parameters.set_private_data(data)
        return parameters

    def _resolve(self):
        self.close()
        self.channel = CMEventChannel()
        self.id = CMID(creator=self.channel, port_space=cm.RDMA_PS_TCP)
        route = AddrInfo(
            src=self.local, dst=self.remote, dst_service=PORT, port_space=cm.RDMA_PS_TCP
        )
        self.id.resolve_addr(route, 30000)
        self._wait()
        self.id.resolve_route(30000)
        self._wait()

    def connect(self, data):
        self._resolve()
        self._make_queues()
        self.id.connect(self._parameters(data))
        return self._wait()

    def request(self, data):
        """Without a queue pair of its own making, the library does not confirm the reply."""
        self._resolve()
        parameters = self._parameters(data)
        parameters.qpn = 0x1234
        self.id.connect(parameters)
        return self._wait()

    def listen(self, _):
        """Wait for one request."""
        self.close()
        self.channel = CMEventChannel()
        listener = CMID(creator=self.channel, port_space=cm.RDMA_PS_TCP)
        listener.bind_addr(
            AddrInfo(
                src=self.local, src_service=PORT, port_space=cm.RDMA_PS_TCP, flags=cm.RAI_PASSIVE
            )
        )
        listener.listen()
        event = CMEvent(self.channel)
        self.id = CMID(creator=event, listen_id=listener)
        data = bytes(event.private_data)
        event.ack_cm_event()
        self.listener = listener
        return data.hex()

    def accept(self, data):
        self._make_queues()
        self.id.accept(self._parameters(data))
        return self._wait()

    def reject(self, _):
        self.id.reject()
        return "ok"

    def send(self, frame):
        self.outgoing.write(frame, len(frame))
        self.id.post_send(self.outgoing, length=len(frame))
        return self.id.get_send_comp().status == verbs.IBV_WC_SUCCESS

    def send_repeated(self, frame):
        """Send a message's first frame again and again, up to the length in its header."""
        length, fragment = int.from_bytes(frame[16:20]), len(frame) - HEADER_SIZE
        ends = (HEADER_SIZE + length - offset for offset in range(0, length, fragment))
        return all(self.send(frame[:end]) for end in ends)

    def post(self, frame):
        """Send without waiting, since the other side may have gone."""
        self.posted.append(self.id.reg_msgs(FRAME_SIZE))
        self.posted[-1].write(frame, len(frame))
        self.id.post_send(self.posted[-1], length=len(frame))
        return "ok"

    def receive(self, _):
        completion = self.id.get_recv_comp()
        assert completion.status == verbs.IBV_WC_SUCCESS
        has_immediate = completion.wc_flags & verbs.IBV_WC_WITH_IMM
        self.last_immediate = socket.ntohl(completion.imm_data) if has_immediate else 0
        return self.posted.pop(0).read(completion.byte_len, 0).hex()

    def immediate(self, _):
        """The immediate data of the last frame, or 0."""
        return self.last_immediate

    def await_disconnect(self, _):
        return self._wait(cm.RDMA_CM_EVENT_DISCONNECTED)

    def close(self, _=None):
        for end in (self.id, self.__dict__.pop("listener", None)):
            if end:
                end.close()
        self.id = None
        return "ok"


peer = Peer(*sys.argv[1:])
for line in sys.stdin:
    method, _, argument = line.strip().partition(" ")
    print(getattr(peer, method)(bytes.fromhex(argument)), flush=True)
