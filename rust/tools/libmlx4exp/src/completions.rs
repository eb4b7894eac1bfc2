// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a CQE says.

use crate::verbs::*;

/// In an entry's last byte: the message is in the receive WQE.
const INLINE: u32 = 0x20;
const HAS_GRH: u32 = 1 << 31;
const ATOMIC_BYTES: u32 = 8;

/// What an entry's opcode stands for in an `ibv_wc`.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
struct Meaning {
    opcode: u8,
    flags: u8,
    is_atomic: bool,
}

/// `code` is an entry's opcode, with its bit for a send.
const fn meaning(code: u32) -> Meaning {
    let is_send = code & MLX4_CQE_IS_SEND_MASK != 0;
    let (opcode, flags) = match (is_send, code & MLX4_CQE_OPCODE_MASK) {
        (true, MLX4_OPCODE_RDMA_WRITE) => (IBV_WC_RDMA_WRITE, 0),
        (true, MLX4_OPCODE_RDMA_WRITE_IMM) => (IBV_WC_RDMA_WRITE, IBV_WC_WITH_IMM),
        (true, MLX4_OPCODE_RDMA_READ) => (IBV_WC_RDMA_READ, 0),
        (true, MLX4_OPCODE_ATOMIC_CS) => (IBV_WC_COMP_SWAP, 0),
        (true, MLX4_OPCODE_ATOMIC_FA) => (IBV_WC_FETCH_ADD, 0),
        (true, MLX4_OPCODE_MASKED_ATOMIC_CS) => (IBV_EXP_WC_MASKED_COMP_SWAP, 0),
        (true, MLX4_OPCODE_MASKED_ATOMIC_FA) => (IBV_EXP_WC_MASKED_FETCH_ADD, 0),
        (true, MLX4_OPCODE_LOCAL_INVAL) => (IBV_WC_LOCAL_INV, 0),
        (true, MLX4_OPCODE_BIND_MW) => (IBV_WC_BIND_MW, 0),
        (true, MLX4_OPCODE_SEND_IMM) => (IBV_WC_SEND, IBV_WC_WITH_IMM),
        (true, _) => (IBV_WC_SEND, 0),
        (false, MLX4_RECV_OPCODE_RDMA_WRITE_IMM) => (IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM),
        (false, MLX4_RECV_OPCODE_SEND_IMM) => (IBV_WC_RECV, IBV_WC_WITH_IMM),
        (false, MLX4_RECV_OPCODE_SEND_INVAL) => (IBV_WC_RECV, IBV_WC_WITH_INV),
        (false, _) => (IBV_WC_RECV, 0),
    };
    Meaning {
        opcode: opcode as u8,
        flags: flags as u8,
        is_atomic: matches!(
            opcode,
            IBV_WC_COMP_SWAP
                | IBV_WC_FETCH_ADD
                | IBV_EXP_WC_MASKED_COMP_SWAP
                | IBV_EXP_WC_MASKED_FETCH_ADD
        ),
    }
}

/// By an entry's last byte.
static MEANINGS: [Meaning; 256] = {
    let mut all = [meaning(0); 256];
    let mut code = 0;
    while code < all.len() {
        all[code] = meaning(code as u32);
        code += 1;
    }
    all
};

impl mlx4_cqe {
    fn last_byte(&self) -> u32 {
        self.owner_sr_opcode.into()
    }

    fn meaning(&self) -> &'static Meaning {
        &MEANINGS[usize::from(self.owner_sr_opcode)]
    }

    pub fn qp_num(&self) -> u32 {
        u32::from_be(self.vlan_my_qpn) & MLX4_CQE_QPN_MASK
    }

    pub fn opcode(&self) -> ibv_wc_opcode {
        self.meaning().opcode.into()
    }

    pub fn is_send(&self) -> bool {
        self.last_byte() & MLX4_CQE_IS_SEND_MASK != 0
    }

    pub fn is_error(&self) -> bool {
        self.last_byte() & MLX4_CQE_OPCODE_MASK == MLX4_CQE_OPCODE_ERROR
    }

    /// Whether a successful receive's message is in its WQE.
    pub fn is_inline(&self) -> bool {
        self.last_byte() & INLINE != 0
    }

    pub fn length(&self) -> u32 {
        u32::from_be(self.byte_cnt)
    }

    /// The SL with the VLAN, and the source's LID, or else the upper part of the time stamp.
    fn source(&self) -> u32 {
        // SAFETY: Both forms are plain numbers.
        u32::from_be(unsafe { self.__bindgen_anon_1.ts_47_16 })
    }

    /// In ticks, if the CQ has time stamps.
    pub fn timestamp(&self) -> u64 {
        let low = u16::from_be_bytes([self.ts_15_8, self.ts_7_0]);
        // The adapter's carry into the upper part is one tick late.
        let high = self.source().wrapping_add((low == 0).into());
        (u64::from(high) << u16::BITS) | u64::from(low)
    }

    pub fn vendor_error(&self) -> u32 {
        // SAFETY: This is the other form of an entry, and all of its bytes are numbers.
        unsafe { (*std::ptr::from_ref(self).cast::<mlx4_err_cqe>()).vendor_err }.into()
    }

    /// Fills in what is particular to a successful send.
    #[inline(always)]
    pub fn describe_send(&self, wc: &mut ibv_wc) {
        let meaning = self.meaning();
        (wc.opcode, wc.wc_flags) = (meaning.opcode.into(), meaning.flags.into());
        wc.byte_len = match meaning.is_atomic {
            true => ATOMIC_BYTES,
            false => self.length(),
        };
    }

    /// Fills in what is particular to a successful receive on InfiniBand.
    #[inline(always)]
    pub fn describe_receive(&self, wc: &mut ibv_wc) {
        let (meaning, route) = (self.meaning(), u32::from_be(self.g_mlpath_rqpn));
        let detail = u32::from_be(self.immed_rss_invalid);
        let grh = if route & HAS_GRH != 0 { IBV_WC_GRH } else { 0 };
        (wc.opcode, wc.wc_flags) = (meaning.opcode.into(), u32::from(meaning.flags) | grh);
        // Immediate data stays in network order, and an invalidated key does not.
        wc.__bindgen_anon_1.imm_data = match u32::from(meaning.flags) {
            IBV_WC_WITH_INV => detail,
            _ => self.immed_rss_invalid,
        };
        wc.byte_len = self.length();
        wc.pkey_index = detail as u16 & 0x7f;
        (wc.src_qp, wc.dlid_path_bits) = (route & MLX4_CQE_QPN_MASK, (route >> 24) as u8 & 0x7f);
        (wc.slid, wc.sl) = (self.source() as u16, (self.source() >> 28) as u8);
    }

    pub fn has_good_checksums(&self) -> bool {
        u32::from_be(self.status) & MLX4_CQE_STATUS_IPV4_CSUM_OK == MLX4_CQE_STATUS_IPV4_CSUM_OK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_stamp_does_not_go_back_when_its_lower_part_wraps() {
        let stamp = |high: u32, low: u16| {
            let mut entry = mlx4_cqe::default();
            entry.__bindgen_anon_1.ts_47_16 = high.to_be();
            [entry.ts_15_8, entry.ts_7_0] = low.to_be_bytes();
            entry.timestamp()
        };
        let around = [stamp(7, 0xffff), stamp(7, 0), stamp(8, 1)];
        assert_eq!(around, [0x7_ffff, 0x8_0000, 0x8_0001]);
        assert_eq!(stamp(u32::MAX, 0), 0);
    }
}
