package pve

import (
	"slices"
	"time"
)

// Costs under Config.Measured. They are medians taken on Proxmox VE 9 on a
// host with two cores, and each occupies one of the two cores of a lab host.
const (
	costRead        = 4 * time.Millisecond
	costStorageList = 55 * time.Millisecond
	costContentList = 22 * time.Millisecond
	costBridgeList  = 25 * time.Millisecond
	costVMList      = 12 * time.Millisecond
	costWrite       = 17 * time.Millisecond
	costTaskReply   = 30 * time.Millisecond
	costVolume      = 50 * time.Millisecond // under the storage's lock
	costClone       = 122*time.Millisecond - costVolume - waitClone
	costUpload      = 89 * time.Millisecond
	costImport      = 264*time.Millisecond - costVolume
	costResize      = 107 * time.Millisecond
	costDestroy     = 76*time.Millisecond - costVolume
	// These three are fitted to the measured times of parallel clones.
	costClusterLock  = 40 * time.Millisecond
	clusterLockSleep = 1500 * time.Millisecond
	waitClone        = 30 * time.Millisecond
	// A start or a stop mostly waits for QEMU; how much of it computes is a guess.
	costPower = 150 * time.Millisecond
	waitStart = 975*time.Millisecond - costPower
	waitStop  = 1270*time.Millisecond - costPower

	refusalDelay = 3 * time.Second
	agentTimeout = 3 * time.Second
	proxyTimeout = 30 * time.Second
	lockTimeout  = 10 * time.Second
	timeSlice    = 5 * time.Millisecond
)

// pause waits without using a core.
func (k *call) pause(d time.Duration) {
	if k.cfg.Measured {
		k.unlocked(func() { k.wait(d) })
	}
}

// spend occupies a core of the call's host, taking turns with other calls.
// Slices are booked on a time line, so that late wake-ups do not add up.
func (k *call) spend(d time.Duration) {
	if !k.cfg.Measured {
		return
	}
	if time.Since(k.clock) > timeSlice {
		k.clock = time.Now()
	}
	for ; d > 0 && k.ctx.Err() == nil; d -= timeSlice {
		core := &k.host.cores[0]
		if other := &k.host.cores[1]; other.Before(*core) {
			core = other
		}
		if core.After(k.clock) {
			k.clock = *core
		}
		k.clock = k.clock.Add(min(d, timeSlice))
		*core = k.clock
		k.pause(time.Until(k.clock))
	}
}

// takeWorker queues for one of the host's three pvedaemon workers. late tells
// whether the proxy has given up meanwhile; the call runs all the same.
func (k *call) takeWorker() (release func(), late func() bool) {
	if !k.cfg.Measured || !k.route.protected {
		return func() {}, func() bool { return false }
	}
	queued, workers := time.Now(), k.host.workers
	k.unlocked(func() { workers <- struct{}{} })
	return func() { <-workers }, func() bool { return time.Since(queued) > proxyTimeout }
}

// lock is an flock. holders counts shared holders, and is -1 for an exclusive one.
type lock struct {
	holders int
	queue   []*waiter
}

type waiter struct {
	shared  bool
	granted chan struct{}
}

func (l *lock) admit() {
	for len(l.queue) > 0 && (l.holders == 0 || l.holders > 0 && l.queue[0].shared) {
		if l.holders++; !l.queue[0].shared {
			l.holders = -1
		}
		close(l.queue[0].granted)
		l.queue = l.queue[1:]
	}
}

// acquire returns the function that releases the lock, or nil after the time-out.
func (k *call) acquire(name string, shared bool, timeout time.Duration) func() {
	if k.locks[name] == nil {
		k.locks[name] = &lock{}
	}
	l, me := k.locks[name], &waiter{shared, make(chan struct{})}
	l.queue = append(l.queue, me)
	if l.admit(); len(l.queue) > 0 {
		k.unlocked(func() {
			select {
			case <-me.granted:
			case <-time.After(timeout):
			case <-k.ctx.Done():
			}
		})
	}
	if i := slices.Index(l.queue, me); i >= 0 {
		l.queue = slices.Delete(l.queue, i, i+1)
		l.admit()
		return nil
	}
	return func() {
		l.holders = max(l.holders-1, 0)
		l.admit()
	}
}

// lockStorage runs one change to a storage's volumes under its lock.
func (k *call) lockStorage(s *storage, change func() error) error {
	var release func()
	switch {
	case k.fault == faultLock:
		k.fault = faultNone
	case s.shared:
		release = k.acquireClusterLock("storage/" + s.name)
	default:
		release = k.acquire("storage/"+s.name+"/"+k.host.name, false, lockTimeout)
	}
	if release == nil && s.shared {
		return fail("cfs-lock 'storage-%s' error: got lock request timeout", s.name)
	} else if release == nil {
		return fail("can't lock file '/var/lock/pve-manager/pve-storage-%s' - got timeout", s.name)
	}
	defer release()
	k.spend(costVolume)
	return change()
}

// acquireClusterLock differs from an flock in that whoever finds it taken sleeps before trying again.
func (k *call) acquireClusterLock(name string) func() {
	if l := k.locks[name]; l != nil && l.holders != 0 {
		k.pause(clusterLockSleep)
	}
	release := k.acquire(name, false, lockTimeout-clusterLockSleep)
	if release != nil {
		k.spend(costClusterLock)
	}
	return release
}

// Floor is the least time in which a host can bring up nodes that each have a seed disk: clone,
// upload, import, delete the upload and start, with one look at each task. The cores are the
// bottleneck; the workers and the storage's lock are busy for only a part of that time.
func Floor(nodes int) time.Duration {
	const tasks = 5
	each := tasks*(costTaskReply+costRead) + costClone + costUpload + costImport + 3*costVolume + costPower
	return time.Duration(nodes)*each/2 + waitStart
}
