import { byId } from "../common.js";

export function clearProblem() {
  byId("problem").hidden = true;
}

export function showProblem(error, retry) {
  byId("problem-text").textContent = error.message;
  byId("retry").hidden = !retry || error.status < 500; // the same request would be refused again
  byId("retry").onclick = () => {
    clearProblem();
    retry();
  };
  byId("problem").hidden = false;
}

// Gives a function that waits for a promise. If it is called again meanwhile, the earlier call never returns.
export function onlyLatest() {
  let latest = 0;
  return (promise) => {
    const turn = ++latest;
    return new Promise((resolve, reject) => {
      promise.then((value) => turn === latest && resolve(value), (error) => turn === latest && reject(error));
    });
  };
}

byId("dismiss").onclick = clearProblem;
