# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
# bindgen asserts that each Rust struct has the size that libclang computed. This turns those
# sizes into C assertions, so that the compiler which built the kernel must agree as well.

BEGIN {
	print "#include \"headers.h\""
}

/^pub (struct|union) / {
	keyword[$3] = $2
}

{
	text = text $0
}

END {
	gsub(/[ \t]/, "", text)
	while (match(text, /size_of::<[A-Za-z0-9_]+>\(\)-[0-9]+usize/)) {
		split(substr(text, RSTART, RLENGTH), part, /[<>]|\(\)-|usize$/)
		text = substr(text, RSTART + RLENGTH)
		name = part[2]
		# C cannot name a nested or anonymous type. The size of its parent covers it.
		if (name ~ /__bindgen_ty_/)
			continue
		type = name ~ /_t$/ ? name : keyword[name] " " name
		printf "static_assert(sizeof(%s) == %s);\n", type, part[4]
		checked++
	}
	if (!checked)
		print "#error \"bindgen's layout assertions were not recognised\""
}
