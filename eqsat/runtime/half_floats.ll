; What LLVM calls to convert f16 on a CPU that has no instruction for it.

define float @__extendhfsf2(half %x) nounwind {
  %narrow = bitcast half %x to i16
  %bits = zext i16 %narrow to i32
  %size = and i32 %bits, 32767
  %sign.low = and i32 %bits, 32768
  %sign = shl i32 %sign.low, 16
  ; The exponent's bias goes from 15 to 127.
  %moved = shl i32 %size, 13
  %normal = add i32 %moved, 939524096
  %special = or i32 %moved, 2139095040
  ; A subnormal is a count of 2**-24.
  %count = uitofp i32 %size to float
  %scaled = fmul float %count, 0x3E70000000000000
  %subnormal = bitcast float %scaled to i32
  %is.subnormal = icmp ult i32 %size, 1024
  %is.special = icmp uge i32 %size, 31744
  %finite = select i1 %is.subnormal, i32 %subnormal, i32 %normal
  %unsigned = select i1 %is.special, i32 %special, i32 %finite
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncsfhf2(float %x) nounwind {
  %bits = bitcast float %x to i32
  %size = and i32 %bits, 2147483647
  %high = lshr i32 %bits, 16
  %sign = and i32 %high, 32768
  ; Change the bias, and add just under half a unit, or just half where that makes a tie even.
  %kept = lshr i32 %size, 13
  %odd = and i32 %kept, 1
  %biased = sub i32 %size, 939520001
  %rounded = add i32 %biased, %odd
  %normal = lshr i32 %rounded, 13
  ; The last place of 0.5 is 2**-24, so this sum rounds to a count of those.
  %positive = bitcast i32 %size to float
  %sum = fadd float %positive, 0.5
  %sum.bits = bitcast float %sum to i32
  %subnormal = and i32 %sum.bits, 2047
  %is.subnormal = icmp ult i32 %size, 947912704
  %overflows = icmp uge i32 %size, 1199570944
  %is.nan = icmp ugt i32 %size, 2139095040
  %finite = select i1 %is.subnormal, i32 %subnormal, i32 %normal
  %number = select i1 %overflows, i32 31744, i32 %finite
  %unsigned = select i1 %is.nan, i32 32256, i32 %number
  %signed = or i32 %unsigned, %sign
  %narrow = trunc i32 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}
