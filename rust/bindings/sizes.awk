# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
# bindgen asserts that each Rust struct has the size that libclang computed. This turns those
# sizes into C assertions, so that the compiler which built the kernel must agree as well.

BEGIN {
	# The types that the wrappers use. bindgen also emits all that they point to.
	BOUND = "^(ib_|mlx4_|rdma_|rds6?_|sa_|sockaddr|__kernel_sockaddr|in6?_addr$|ctl_table$|scatterlist$|"
	BOUND = BOUND "list_head$|notifier_block$|ratelimit_state$|timer_list$|work_struct$|delayed_work$|completion$)"
	print "#include \"headers.h\""
}

/^pub (struct|union) / {
	keyword[$3] = $2
}

{
	statement = statement $0
}

/;$/ {
	gsub(/[ \t,]/, "", statement)
	if (match(statement, /size_of::<[A-Za-z0-9_]+>\(\)-[0-9]+usize/)) {
		split(substr(statement, RSTART, RLENGTH), part, /[<>]|\(\)-|usize$/)
		name = part[2]
		# C cannot name an anonymous type. The size of its parent covers it.
		if (name ~ BOUND && name !~ /__bindgen_ty_/) {
			printf "static_assert(sizeof(%s %s) == %s);\n", keyword[name], name, part[4]
			checked++
		}
	}
	statement = ""
}

END {
	if (!checked)
		print "#error \"bindgen's layout assertions were not recognised\""
}
