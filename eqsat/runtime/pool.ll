; The driver and thread pool, which are the same for every plan.
;
; The blocks of the running kernel that nobody has claimed are one word: the first in its low half,
; and the stop in its high half. Even threads claim from the front and odd ones from the back, so a
; thread tends to meet the data that it left in its cache. The caller works too, and waits only for
; claimed blocks, so a sleeping or missing worker never holds it up.

%Pool = type { i64, [7 x i64], i64, [7 x i64], ptr, ptr, i64, i64, i64, i64, [16 x i64], [16 x i64], ptr, i64 }
; 0 unclaimed, 2 finished, 4 step, 5 frame, 6 threads, 7 busy, 8 sleepers, 9 workers, 10 mutex, 11 condition,
; 12 OpenMP's GOMP_parallel, if the pool has no threads of its own, 13 whether that team may leave
%Job = type { ptr, ptr, ptr, i64 }
; What a team is told: the pool, the steps, the frame, and the calling thread
%Step = type { ptr, ptr, i64, i64, i64, [2 x i64] }
; kernel, slots, blocks, the offset of its scratch, the size of that for a thread, and when it began,
; which is kept up only if it is not zero.
%Frame = type { i64, ptr, ptr, ptr, ptr, ptr }
; How a frame starts: the failure code, the workspace, the pool if this call has it, the caller, and
; the two functions that a loop's code calls, which are @launch and @poll.
%Caller = type { ptr, i64 }
; Python's thread state, and the tick at which it last handled signals. A worker passes null for it.

declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i64 @pthread_self()
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)

; A number that changes eight times a second.
define internal i64 @tick() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 0, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %nanoseconds.at
  %whole = shl i64 %seconds, 3
  %part = lshr i64 %nanoseconds, 27
  %tick = add i64 %whole, %part
  ret i64 %tick
}

; Runs Python's signal handlers once a tick. If one raises, as on Ctrl-C, the plan fails with -2.
define internal void @handle_signals(ptr %caller, ptr %frame, i64 %now) {
  %is.worker = icmp eq ptr %caller, null
  br i1 %is.worker, label %done, label %look
look:
  %last.at = getelementptr %Caller, ptr %caller, i32 0, i32 1
  %last = load i64, ptr %last.at
  %failure = load atomic i64, ptr %frame monotonic, align 8
  %is.later = icmp ne i64 %now, %last
  %none.raised = icmp ne i64 %failure, -2
  %due = and i1 %is.later, %none.raised
  br i1 %due, label %handle, label %done
handle:
  store i64 %now, ptr %last.at
  %state = load ptr, ptr %caller
  call void @PyEval_RestoreThread(ptr %state)
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %raised = icmp ne i32 %status, 0
  br i1 %raised, label %fail, label %done
fail:
  store atomic i64 -2, ptr %frame monotonic, align 8
  br label %done
done:
  ret void
}

; Runs blocks until they are done or the plan has failed, in batches that grow to about a tick long.
define internal void @run_blocks(
    ptr %step, ptr %frame, i64 %first, i64 %stop, i64 %thread, ptr %caller) {
entry:
  %kernel = load ptr, ptr %step
  %slots.at = getelementptr %Step, ptr %step, i32 0, i32 1
  %slots = load ptr, ptr %slots.at
  %base.at = getelementptr i64, ptr %frame, i64 1
  %base = load ptr, ptr %base.at
  %start.at = getelementptr %Step, ptr %step, i32 0, i32 3
  %start = load i64, ptr %start.at
  %size.at = getelementptr %Step, ptr %step, i32 0, i32 4
  %size = load i64, ptr %size.at
  %others = mul i64 %size, %thread
  %offset = add i64 %start, %others
  %scratch = getelementptr i8, ptr %base, i64 %offset
  br label %check
check:
  %from = phi i64 [ %first, %entry ], [ %to, %run ]
  %batch = phi i64 [ 1, %entry ], [ %batch.next, %run ]
  %before = phi i64 [ 0, %entry ], [ %now, %run ]
  %failure = load atomic i64, ptr %frame monotonic, align 8
  %more = icmp ult i64 %from, %stop
  %well = icmp eq i64 %failure, 0
  %go = and i1 %more, %well
  br i1 %go, label %run, label %done
run:
  %ahead = add i64 %from, %batch
  %to = call i64 @llvm.umin.i64(i64 %ahead, i64 %stop)
  call void %kernel(ptr %frame, ptr %slots, i64 %from, i64 %to, ptr %scratch)
  %now = call i64 @tick()
  call void @handle_signals(ptr %caller, ptr %frame, i64 %now)
  %quick = icmp eq i64 %now, %before
  %double = shl i64 %batch, 1
  %batch.next = select i1 %quick, i64 %double, i64 1
  br label %check
done:
  ret void
}

; Claims some blocks and runs them. False if there were none.
define internal i1 @work(ptr %pool, i64 %thread, ptr %caller) {
  %word = load atomic i64, ptr %pool seq_cst, align 8
  %low = and i64 %word, 4294967295
  %high = lshr i64 %word, 32
  %any = icmp ult i64 %low, %high
  br i1 %any, label %claim, label %idle
claim:
  %threads.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %threads = load i64, ptr %threads.at
  %shares = mul i64 %threads, 2
  %left = sub i64 %high, %low
  %share = udiv i64 %left, %shares
  %count = call i64 @llvm.umax.i64(i64 %share, i64 1)
  %from.back = trunc i64 %thread to i1
  %count.high = shl i64 %count, 32
  %word.back = sub i64 %word, %count.high
  %word.front = add i64 %word, %count
  %word.new = select i1 %from.back, i64 %word.back, i64 %word.front
  %swap = cmpxchg ptr %pool, i64 %word, i64 %word.new seq_cst seq_cst
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %again
run:
  ; The step is read after the claim, which keeps it from changing.
  %step.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %step = load ptr, ptr %step.at
  %frame.at = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %frame = load ptr, ptr %frame.at
  %back = sub i64 %high, %count
  %first = select i1 %from.back, i64 %back, i64 %low
  %stop = add i64 %first, %count
  call void @run_blocks(ptr %step, ptr %frame, i64 %first, i64 %stop, i64 %thread, ptr %caller)
  %finished.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  atomicrmw add ptr %finished.at, i64 %count seq_cst
  br label %again
again:
  ret i1 true
idle:
  ret i1 false
}

define internal void @relax(i64 %spins) {
  PAUSE
  %phase = and i64 %spins, 4095
  %long = icmp eq i64 %phase, 4095
  br i1 %long, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

define internal ptr @worker(ptr %pool) {
entry:
  %workers.at = getelementptr %Pool, ptr %pool, i32 0, i32 9
  %before = atomicrmw add ptr %workers.at, i64 1 seq_cst
  %thread = add i64 %before, 1
  %sleepers.at = getelementptr %Pool, ptr %pool, i32 0, i32 8
  %mutex = getelementptr %Pool, ptr %pool, i32 0, i32 10
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 11
  br label %look
look:
  %spins = phi i64 [ 0, %entry ], [ 0, %look ], [ %more, %spin ], [ 0, %wake ]
  %worked = call i1 @work(ptr %pool, i64 %thread, ptr null)
  br i1 %worked, label %look, label %spin
spin:
  call void @relax(i64 %spins)
  %more = add i64 %spins, 1
  %patient = icmp ult i64 %more, 16384
  br i1 %patient, label %look, label %sleep
sleep:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers.at, i64 1 seq_cst
  %word = load atomic i64, ptr %pool seq_cst, align 8
  %low = and i64 %word, 4294967295
  %high = lshr i64 %word, 32
  %any = icmp ult i64 %low, %high
  br i1 %any, label %wake, label %wait
wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %wake
wake:
  atomicrmw sub ptr %sleepers.at, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %look
}

define void @start_pool(ptr %pool, i64 %threads, ptr %team) {
entry:
  %handle = alloca i64
  %threads.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  store i64 %threads, ptr %threads.at
  %mutex = getelementptr %Pool, ptr %pool, i32 0, i32 10
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 11
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %team.at = getelementptr %Pool, ptr %pool, i32 0, i32 12
  store ptr %team, ptr %team.at
  %has.team = icmp ne ptr %team, null
  br i1 %has.team, label %done, label %check
check:
  %started = phi i64 [ 1, %entry ], [ %next, %start ]
  %more = icmp slt i64 %started, %threads
  br i1 %more, label %start, label %done
start:
  call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %pool)
  %next = add i64 %started, 1
  br label %check
done:
  ret void
}

define internal void @share_step(ptr %pool, ptr %step, ptr %frame, i64 %blocks, ptr %caller) {
entry:
  %finished.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %step.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %frame.at = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %sleepers.at = getelementptr %Pool, ptr %pool, i32 0, i32 8
  store ptr %step, ptr %step.at
  store ptr %frame, ptr %frame.at
  store atomic i64 0, ptr %finished.at monotonic, align 8
  %word = shl i64 %blocks, 32
  store atomic i64 %word, ptr %pool seq_cst, align 8
  %sleepers = load atomic i64, ptr %sleepers.at seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %wake, label %help
wake:
  %mutex = getelementptr %Pool, ptr %pool, i32 0, i32 10
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 11
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %help
help:
  %worked = call i1 @work(ptr %pool, i64 0, ptr %caller)
  br i1 %worked, label %help, label %wait
wait:
  %spins = phi i64 [ 0, %help ], [ %more, %spin ]
  %finished = load atomic i64, ptr %finished.at seq_cst, align 8
  %all = icmp eq i64 %finished, %blocks
  br i1 %all, label %done, label %spin
spin:
  call void @relax(i64 %spins)
  %now = call i64 @tick()
  call void @handle_signals(ptr %caller, ptr %frame, i64 %now)
  %more = add i64 %spins, 1
  br label %wait
done:
  ret void
}

define internal void @poll(ptr %frame) {
  %caller.at = getelementptr %Frame, ptr %frame, i32 0, i32 3
  %caller = load ptr, ptr %caller.at
  %now = call i64 @tick()
  call void @handle_signals(ptr %caller, ptr %frame, i64 %now)
  ret void
}

define internal void @launch(ptr %frame, ptr %step) {
  %pool.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %pool = load ptr, ptr %pool.at
  %caller.at = getelementptr %Frame, ptr %frame, i32 0, i32 3
  %caller = load ptr, ptr %caller.at
  %blocks.at = getelementptr %Step, ptr %step, i32 0, i32 2
  %blocks = load i64, ptr %blocks.at
  %over.two = sub i64 %blocks, 2
  %fits = icmp ult i64 %over.two, 2147483646
  %ours = icmp ne ptr %pool, null
  %shared = and i1 %ours, %fits
  br i1 %shared, label %together, label %alone
together:
  call void @share_step(ptr %pool, ptr %step, ptr %frame, i64 %blocks, ptr %caller)
  ret void
alone:
  call void @run_blocks(ptr %step, ptr %frame, i64 0, i64 %blocks, i64 0, ptr %caller)
  ret void
}

; The steps end with a null kernel.
define internal void @run_steps(ptr %steps, ptr %frame) {
entry:
  br label %check
check:
  %step = phi ptr [ %steps, %entry ], [ %next, %advance ]
  %began.at = getelementptr %Step, ptr %step, i32 0, i32 5
  %began = load i64, ptr %began.at
  %is.timed = icmp ne i64 %began, 0
  br i1 %is.timed, label %stamp, label %look
stamp:
  call i32 @clock_gettime(i32 0, ptr %began.at)
  br label %look
look:
  %kernel = load ptr, ptr %step
  %failure = load atomic i64, ptr %frame seq_cst, align 8
  %ended = icmp eq ptr %kernel, null
  %failed = icmp ne i64 %failure, 0
  %stop = or i1 %ended, %failed
  br i1 %stop, label %finish, label %advance
advance:
  call void @launch(ptr %frame, ptr %step)
  %next = getelementptr %Step, ptr %step, i64 1
  br label %check
finish:
  ret void
}

; What each thread of an OpenMP team does: the caller runs the steps, and the others help it.
define internal void @take_part(ptr %job.at) {
entry:
  %job = load %Job, ptr %job.at
  %pool = extractvalue %Job %job, 0
  %over.at = getelementptr %Pool, ptr %pool, i32 0, i32 13
  %caller = extractvalue %Job %job, 3
  %self = call i64 @pthread_self()
  %leads = icmp eq i64 %self, %caller
  br i1 %leads, label %lead, label %join
lead:
  %steps = extractvalue %Job %job, 1
  %frame = extractvalue %Job %job, 2
  call void @run_steps(ptr %steps, ptr %frame)
  store atomic i64 1, ptr %over.at seq_cst, align 8
  br label %done
join:
  %workers.at = getelementptr %Pool, ptr %pool, i32 0, i32 9
  %before = atomicrmw add ptr %workers.at, i64 1 seq_cst
  %thread = add i64 %before, 1
  br label %look
look:
  %spins = phi i64 [ 0, %join ], [ 0, %look ], [ %more, %spin ]
  %worked = call i1 @work(ptr %pool, i64 %thread, ptr null)
  br i1 %worked, label %look, label %spin
spin:
  call void @relax(i64 %spins)
  %more = add i64 %spins, 1
  %over = load atomic i64, ptr %over.at seq_cst, align 8
  %goes.on = icmp eq i64 %over, 0
  br i1 %goes.on, label %look, label %done
done:
  ret void
}

define internal void @run_in_team(ptr %pool, ptr %steps, ptr %frame, ptr %team) {
  %job.at = alloca %Job
  %self = call i64 @pthread_self()
  %job.0 = insertvalue %Job poison, ptr %pool, 0
  %job.1 = insertvalue %Job %job.0, ptr %steps, 1
  %job.2 = insertvalue %Job %job.1, ptr %frame, 2
  %job = insertvalue %Job %job.2, i64 %self, 3
  store %Job %job, ptr %job.at
  %workers.at = getelementptr %Pool, ptr %pool, i32 0, i32 9
  store i64 0, ptr %workers.at
  %over.at = getelementptr %Pool, ptr %pool, i32 0, i32 13
  store i64 0, ptr %over.at
  %threads.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %threads = load i64, ptr %threads.at
  %count = trunc i64 %threads to i32
  call void %team(ptr @take_part, ptr %job.at, i32 %count, i32 0)
  ret void
}

; Runs the steps without the GIL, and gives the failure code. A caller that finds the pool busy with
; another's call runs alone.
define internal i64 @run_plan(ptr %pool, ptr %steps, ptr %frame) {
entry:
  %caller = alloca %Caller
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %caller
  %now = call i64 @tick()
  %tick.at = getelementptr %Caller, ptr %caller, i32 0, i32 1
  store i64 %now, ptr %tick.at
  store i64 0, ptr %frame
  %busy.at = getelementptr %Pool, ptr %pool, i32 0, i32 7
  %was.busy = atomicrmw xchg ptr %busy.at, i64 1 seq_cst
  %ours = icmp eq i64 %was.busy, 0
  %pool.held = select i1 %ours, ptr %pool, ptr null
  %pool.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  store ptr %pool.held, ptr %pool.at
  %caller.at = getelementptr %Frame, ptr %frame, i32 0, i32 3
  store ptr %caller, ptr %caller.at
  %launch.at = getelementptr %Frame, ptr %frame, i32 0, i32 4
  store ptr @launch, ptr %launch.at
  %poll.at = getelementptr %Frame, ptr %frame, i32 0, i32 5
  store ptr @poll, ptr %poll.at
  %team.at = getelementptr %Pool, ptr %pool, i32 0, i32 12
  %team = load ptr, ptr %team.at
  %has.team = icmp ne ptr %team, null
  %borrows = and i1 %ours, %has.team
  br i1 %borrows, label %borrow, label %own
borrow:
  call void @run_in_team(ptr %pool, ptr %steps, ptr %frame, ptr %team)
  br label %finish
own:
  call void @run_steps(ptr %steps, ptr %frame)
  br label %finish
finish:
  %failure = load atomic i64, ptr %frame seq_cst, align 8
  br i1 %ours, label %release, label %done
release:
  store atomic i64 0, ptr %busy.at seq_cst, align 8
  br label %done
done:
  call void @PyEval_RestoreThread(ptr %state)
  ret i64 %failure
}

; A Python tuple and a numpy array, as far as their C ABIs fix them. HEAD is the object header.
%Tuple = type { [HEAD x i8], i64 }
%Array = type { [HEAD x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 }
; 1 data, 2 rank, 3 shape, 6 dtype, 7 flags
%DType = type { [HEAD x i8], ptr, i8, i8, i8 }
; 1 scalar type, 4 byte order. An unpickled dtype is a new object, so these are what to compare.
%Call = type { ptr, ptr, ptr, i64, [0 x %Expected] }
; steps, frame, the ndarray type, how many arrays, and what each must be
%Expected = type { ptr, ptr, i64, ptr, i64 }
; its place in the frame, scalar type, rank, shape, the flags that it must have

declare i32 @memcmp(ptr, ptr, i64)

; Checks a tuple of arguments and results, puts their addresses in the frame, and runs the plan.
; Gives -1 if one is not exactly the array expected.
define i64 @run_on_arrays(ptr %pool, ptr %call, ptr %tuple) {
entry:
  %ndarray.at = getelementptr %Call, ptr %call, i32 0, i32 2
  %ndarray = load ptr, ptr %ndarray.at
  %count.at = getelementptr %Call, ptr %call, i32 0, i32 3
  %count = load i64, ptr %count.at
  %length.at = getelementptr %Tuple, ptr %tuple, i32 0, i32 1
  %length = load i64, ptr %length.at
  %items = getelementptr i8, ptr %tuple, i64 ITEMS
  %counts.agree = icmp eq i64 %count, %length
  br i1 %counts.agree, label %check, label %refuse
check:
  %k = phi i64 [ 0, %entry ], [ %next, %accept ]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %check.type, label %run
check.type:
  %array.at = getelementptr ptr, ptr %items, i64 %k
  %array = load ptr, ptr %array.at
  %data.at = getelementptr %Array, ptr %array, i32 0, i32 1
  %type.at = getelementptr ptr, ptr %data.at, i64 -1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %check.fields, label %refuse
check.fields:
  %expected.at = getelementptr %Call, ptr %call, i32 0, i32 4, i64 %k
  %expected = load %Expected, ptr %expected.at
  %fields = load %Array, ptr %array
  %dtype = extractvalue %Array %fields, 6
  %description = load %DType, ptr %dtype
  %element = extractvalue %DType %description, 1
  %element.wanted = extractvalue %Expected %expected, 1
  %element.ok = icmp eq ptr %element, %element.wanted
  %order = extractvalue %DType %description, 4
  %order.ok = icmp ne i8 %order, SWAPPED
  %dtype.ok = and i1 %element.ok, %order.ok
  %rank.narrow = extractvalue %Array %fields, 2
  %rank = sext i32 %rank.narrow to i64
  %rank.wanted = extractvalue %Expected %expected, 2
  %rank.ok = icmp eq i64 %rank, %rank.wanted
  %flags = extractvalue %Array %fields, 7
  %flags.wide = extractvalue %Expected %expected, 4
  %flags.wanted = trunc i64 %flags.wide to i32
  %layout = and i32 %flags, %flags.wanted
  %layout.ok = icmp eq i32 %layout, %flags.wanted
  %type.ok = and i1 %dtype.ok, %rank.ok
  %ok = and i1 %type.ok, %layout.ok
  br i1 %ok, label %check.shape, label %refuse
check.shape:
  %shape = extractvalue %Array %fields, 3
  %shape.wanted = extractvalue %Expected %expected, 3
  %bytes = mul i64 %rank, 8
  %difference = call i32 @memcmp(ptr %shape, ptr %shape.wanted, i64 %bytes)
  %shape.ok = icmp eq i32 %difference, 0
  br i1 %shape.ok, label %accept, label %refuse
accept:
  %place = extractvalue %Expected %expected, 0
  %data = load ptr, ptr %data.at
  store ptr %data, ptr %place
  %next = add i64 %k, 1
  br label %check
run:
  %steps = load ptr, ptr %call
  %frame.at = getelementptr %Call, ptr %call, i32 0, i32 1
  %frame = load ptr, ptr %frame.at
  %failure = call i64 @run_plan(ptr %pool, ptr %steps, ptr %frame)
  ret i64 %failure
refuse:
  ret i64 -1
}
