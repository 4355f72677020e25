package pve

type fault int

const (
	faultNone       fault = iota
	faultUnreached        // 595: the call was not delivered
	faultTimeout          // 596: it has run
	faultDropBefore       // the connection closes, and nothing has run
	faultDropAfter
	faultNoWorker // this one and the rest hit only calls that start a task
	faultLock     // the task's first storage lock times out
	faultTask     // the task dies before it does anything
	faultKinds
)

func (k *call) runWithFaults(params map[string]any) (any, error) {
	var drawn fault
	if k.cfg.Faults > 0 && k.random.Float64() < k.cfg.Faults {
		kinds := faultNoWorker
		if k.route.isTask {
			kinds = faultKinds
		}
		drawn = 1 + fault(k.random.IntN(int(kinds)-1))
	}
	if k.route.isTask && k.lockTimeouts > 0 {
		drawn = faultLock
		k.lockTimeouts--
	}
	k.fault = drawn
	switch drawn {
	case faultUnreached:
		return nil, bare(595, "Connection refused")
	case faultDropBefore:
		return nil, errDropped
	case faultNoWorker:
		return nil, fail("got no worker upid - start worker failed")
	case faultTimeout:
		_, _ = k.run(params)
		return nil, bare(596, "Connection timed out")
	case faultDropAfter:
		_, _ = k.run(params)
		return nil, errDropped
	default:
		return k.run(params)
	}
}
